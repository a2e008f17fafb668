"""The list of all tables in a warehouse. Each product declares its contracts in its own `tables.py`."""

from sketchlake.articles.tables import ARTICLE_CONTRACTS
from sketchlake.audiences.tables import AUDIENCE_CONTRACTS
from sketchlake.merchants.tables import MERCHANT_CONTRACTS
from sketchlake.places.tables import PLACE_CONTRACTS
from sketchlake.recommendations.tables import RECOMMENDATION_CONTRACTS
from sketchlake.warehouse.tables import WAREHOUSE_CONTRACTS

CONTRACTS = [
    *AUDIENCE_CONTRACTS,
    *RECOMMENDATION_CONTRACTS,
    *ARTICLE_CONTRACTS,
    *PLACE_CONTRACTS,
    *MERCHANT_CONTRACTS,
    *WAREHOUSE_CONTRACTS,
]
