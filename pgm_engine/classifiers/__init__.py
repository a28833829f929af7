"""Generative and discriminative classifiers, as scikit-learn estimators.

The names are listed in `__init__.pyi`. Only using one of them needs scikit-learn.
"""

import lazy_loader

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    try:
        return _load(name)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "sklearn":
            raise
        raise ImportError("the classifiers need scikit-learn: pip install 'pgm_engine[classify]'") from None
