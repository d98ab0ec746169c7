"""Errors whose message names the cause and says what to do next."""


class MeaFormerError(Exception):
    """The base of every error that MeaFormer raises on purpose."""


class InputError(MeaFormerError, ValueError):
    """The caller's image, click, table or setting is refused."""


class NoLesionError(InputError):
    def __init__(
        self, words: str = "No lesion was found there. Click nearer its middle, or draw a box."
    ) -> None:
        super().__init__(words)
