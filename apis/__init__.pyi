from .api import Api as Api
from .caller import Caller as Caller
from .catalog import ApiHit as ApiHit
from .catalog import Catalog as Catalog
