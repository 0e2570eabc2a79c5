"""The one error that callers may want to tell apart from bad input."""


class Refusal(ValueError):
    """The input is well formed, but these data cannot support the fit that was asked for.

    The message gives the cause and what to change. Catch it to skip such fits in a loop, while
    invalid arguments still raise a plain ``ValueError`` or ``TypeError``.
    """


USE_JOINT = "use degree_rank=None, the joint likelihood"
WITHOUT_DATA = (
    "this needs the data, and these results were saved with include_data=False; fit the model "
    "again, or save it with its data"
)
