from .base import Policy as Policy
from .base import Sampling as Sampling
from .connect import connect as connect
from .embedded import EmbeddedEngine as EmbeddedEngine
from .exact import ExactPolicy as ExactPolicy
from .scripted import ScriptedPolicy as ScriptedPolicy
from .scripted import call as call
