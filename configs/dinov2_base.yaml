# A larger encoder:  fit --config folder_qpm.yaml --config dinov2_base.yaml --data.root DIR
# Encoding takes three to four times as long, and the feature cache twice the space.
backbone:
  name: facebook/dinov2-base
