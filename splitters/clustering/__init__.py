"""MonoQPM's numerical steps, from activation codes to groups of images."""
