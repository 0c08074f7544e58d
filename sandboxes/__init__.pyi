from .errors import Diverged as Diverged
from .errors import SandboxError as SandboxError
from .errors import SetupError as SetupError
from .interpreter import Interpreter as Interpreter
from .limits import Limits as Limits
from .result import Result as Result
from .sandbox import Sandbox as Sandbox
from .sandbox import open_sandbox as open_sandbox
