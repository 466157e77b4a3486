"""What the elementwise families share. It declares no operator."""
