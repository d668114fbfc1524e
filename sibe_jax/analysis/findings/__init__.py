"""What a study reports about its archetypes: shares with intervals, agreement and word profiles."""
