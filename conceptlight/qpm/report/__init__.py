"""What a QPM's report has beyond what every report has. `findings.py` brings the pieces together."""
