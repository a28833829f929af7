from . import graph as graph
from .errors import DataError as DataError
from .errors import ImpossibleEvidenceError as ImpossibleEvidenceError
from .errors import ModelError as ModelError
from .errors import PGMError as PGMError
from .errors import TooLargeError as TooLargeError
from .formats import load as load
from .formats import save as save
from .formats.examples import example as example
from .formats.examples import examples as examples
from .model import DynamicNetwork as DynamicNetwork
from .model import MarkovNetwork as MarkovNetwork
from .model import Model as Model
from .model import Network as Network
from .model import from_dict as from_dict
from .model import to_dict as to_dict
from .model.dynamic import unroll as unroll
from .resources import set_threads as set_threads

__version__: str
from .inference.plan import plan as plan
from .inference.queries import joint as joint
from .inference.queries import mpe as mpe
from .inference.queries import query as query
