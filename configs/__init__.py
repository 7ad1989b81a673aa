"""The shipped configs. They are installed as `conceptlight_cli.configs`."""
