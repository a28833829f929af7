"""How models and results show themselves in a notebook, without importing the layer that draws them."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar


class Displayed:
    """A model or a result, which shows itself in a notebook."""

    __slots__ = ()
    render: ClassVar[Callable[[Displayed], dict[str, str]]]
    """Gives its views by MIME type. The package sets this as it loads."""

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return self.render()
