"""The one reader of JSON files and the one of TOML files, for the SDK and its plugins."""
