from jobledger.api.routing import routes

group = routes("upkeep")
