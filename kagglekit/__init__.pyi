from . import audio as audio
from . import augment as augment
from . import ensemble as ensemble
from . import events as events
from . import features as features
from . import folds as folds
from . import kaggle as kaggle
from . import metrics as metrics
from . import plot as plot
from . import postprocess as postprocess
from . import pseudo as pseudo
from . import recipes as recipes
from . import report as report
from . import runs as runs
from .api import demo as demo
from .api import distill as distill
from .api import export as export
from .api import predict as predict
from .api import score as score
from .api import study as study
from .api import train as train
from .errors import InputError as InputError
from .submit import bundle as bundle
from .submit import push as push
from .submit import rehearse as rehearse

__version__: str
