"""Stand-in keys for replay."""

from pytest_recprompt.cassettes.http.stand_in_keys import stand_in_keys

__all__ = ["stand_in_keys"]
