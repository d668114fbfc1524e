"""From persona vectors to archetypes."""
