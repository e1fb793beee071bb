"""Real processes take work while they and their store fail; a checker then audits the record."""
