"""What a scan is: Spectralis rules, geometry, layers, preparation and phantoms."""
