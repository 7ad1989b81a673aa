"""Why another library could not load a model, so that a message gives the remedy that fits."""

from collections.abc import Iterator

# By name, since the hub client changes its HTTP library between versions.
_NO_ANSWER = {"ConnectionError", "TimeoutError", "URLError", "TransportError", "LocalEntryNotFoundError"}
_NO_SUCH_MODEL = (401, 404)  # The hub answers 401 for a name that does not exist, as for a private one.


def is_download_failure(error: BaseException) -> bool:
    """Whether the hub was out of reach, or it or a proxy refused to serve."""
    statuses = {getattr(getattr(each, "response", None), "status_code", None) for each in _causes(error)} - {None}
    if statuses:
        return statuses.isdisjoint(_NO_SUCH_MODEL)
    return any(kind.__name__ in _NO_ANSWER for each in _causes(error) for kind in type(each).__mro__)


def remedy_for(error: BaseException, keys: str, without_a_network: str = "") -> str:
    """`keys` are the settings that choose the model. `without_a_network` is added if the download failed.

    >>> remedy_for(ValueError(), "llm.model")
    'Check llm.model.'
    """
    if is_download_failure(error):
        return f"Check {keys} and the connection to huggingface.co. {without_a_network}".strip()
    if any(isinstance(each, ImportError | AttributeError) for each in _causes(error)):
        return f"A library may be missing or too old: `pip check` lists those that are. Otherwise check {keys}."
    return f"Check {keys}."


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The libraries wrap the first error in their own, often several times."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
