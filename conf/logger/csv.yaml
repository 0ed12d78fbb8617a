# Only history.csv, which every run writes.
_target_: pytorch_lightning.loggers.logger.DummyLogger
