"""Thin LightningModules that train the library's models. Internal: `fit` builds them from the config."""
