from benchmarks.campaign.command import main
from keras_mnbab.cli.common import silence_libraries

with silence_libraries():
    raise SystemExit(main())
