"""A refresh or a deletion has only the kubeconfig in the state, which a rotation may void."""

from collections.abc import Iterator
from contextlib import contextmanager

from talos_stack.errors import StackError


@contextmanager
def if_revoked(fix: str) -> Iterator[None]:
    try:
        yield
    except StackError as error:
        if "CERTIFICATE_VERIFY_FAILED" not in str(error):
            raise
        cause = "The kubeconfig in the state may be from before cluster.caGeneration was raised"
        raise StackError(f"{error}. {cause}. Fix: {fix}.") from None
