"""What a DOT-CBM's report has beyond what every report has. `findings.py` brings the pieces together."""
