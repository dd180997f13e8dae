"""The `keras-mnbab` command. Its modules import NumPy and TensorFlow only once a command runs."""

import argparse
import sys
from collections.abc import Sequence
from enum import IntEnum

from keras_mnbab import __version__
from keras_mnbab.cli import check, evaluate, supports, verify
from keras_mnbab.cli.common import Parser, silence_libraries
from keras_mnbab.errors import CertificateError, UnsupportedModelError

NAME = "keras-mnbab"


class ExitCode(IntEnum):
    FINISHED = 0
    FAILED = 1
    BAD_INPUT = 2
    UNSUPPORTED_MODEL = 3
    REJECTED_CERTIFICATE = 4
    INTERRUPTED = 130


def build_parser() -> argparse.ArgumentParser:
    codes = ", ".join(f"{code} {code.name.lower().replace('_', ' ')}" for code in ExitCode)
    parser = Parser(
        prog=NAME,
        description="Prove properties of a neural network, or find inputs that break them.",
        epilog=f"Exit codes: {codes}. The verdict does not change the code.",
    )
    parser.add_argument("--name", action="version", version=NAME, help="print the verifier's name and exit")
    parser.add_argument("--version", action="version", version=__version__, help="print its version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (evaluate, verify, check, supports):
        name = command.__name__.rpartition(".")[2]
        subparser = commands.add_parser(name, help=command.SUMMARY, description=command.SUMMARY)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    try:
        with silence_libraries():
            arguments.run(arguments)
    except KeyboardInterrupt:
        return _fail(ExitCode.INTERRUPTED, "interrupted")
    except UnsupportedModelError as error:
        return _fail(ExitCode.UNSUPPORTED_MODEL, f"unsupported model: {error}")
    except CertificateError as error:
        return _fail(ExitCode.REJECTED_CERTIFICATE, str(error))
    except OSError as error:
        return _fail(ExitCode.BAD_INPUT, f"error: {f'{error.filename}: {error.strerror}' if error.filename else error}")
    except ValueError as error:
        return _fail(ExitCode.BAD_INPUT, f"error: {error}")
    except Exception as error:
        return _fail(ExitCode.FAILED, f"failed: {type(error).__name__}: {error}")
    return ExitCode.FINISHED


def _fail(code: ExitCode, message: str) -> ExitCode:
    print(f"{NAME}: {' '.join(message.split())}", file=sys.stderr)
    return code
