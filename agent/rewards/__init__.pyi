from .grader import Grader as Grader
from .groups import advantages as advantages
from .base import BaseVerifier as BaseVerifier
from .judge import JudgeVerifier as JudgeVerifier
from .judging import Judge as Judge
from .shaping import FormatPenalty as FormatPenalty
from .shaping import LengthPenalty as LengthPenalty
from .shaping import ToolErrorPenalty as ToolErrorPenalty
