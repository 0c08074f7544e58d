from .records import Group as Group
from .records import Record as Record
from .store import Run as Run
