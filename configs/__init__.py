"""The shipped configs. They are installed as `conceptlight_pipelines.configs`."""
