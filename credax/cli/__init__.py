"""The `credax` command. Flags and ConfigDicts stop here."""

from credax.cli._config import default_config
from credax.cli._main import main

__all__ = ["default_config", "main"]
