from jobledger.api.routing import routes

group = routes("events")
