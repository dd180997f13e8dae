"""`python -m keras_mnbab` is `keras-mnbab`."""

from keras_mnbab.cli import main

raise SystemExit(main())
