"""`keras-mnbab check CERTIFICATE --network MODEL`."""

import argparse
from pathlib import Path

import keras_mnbab
from keras_mnbab.cli.common import MODEL_HELP, TRUSTED_HELP
from keras_mnbab.results import Status

SUMMARY = "confirm a certificate's verdict, with no search"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("certificate", type=Path, metavar="CERTIFICATE", help="a file from `verify --certificate`")
    add("--network", type=Path, required=True, metavar="MODEL", help=MODEL_HELP)
    add("--property", type=Path, metavar="PROPERTY.vnnlib", help="require the certificate to be about this property")
    add("--trusted", action="store_true", help=TRUSTED_HELP)


def run(arguments: argparse.Namespace) -> None:
    certificate = keras_mnbab.load_certificate(arguments.certificate)
    verifier = keras_mnbab.Verifier(arguments.network, trusted=arguments.trusted)
    status = verifier.check(certificate, **({"vnnlib": arguments.property} if arguments.property else {}))
    about = arguments.property or f"the property stored in it, {certificate}"
    print(f"valid: {'unsat' if status == Status.VERIFIED else 'sat'} for {about}")
