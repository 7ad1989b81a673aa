"""The networks, as plain `nn.Module`s. Internal: users meet them through configs and the run folder."""
