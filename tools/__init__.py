"""Programs for those who work on Vacate. They are not shipped."""
