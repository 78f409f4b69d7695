"""What trained models say about slides: predictions, heatmaps and localisation."""
