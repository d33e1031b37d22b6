"""What a summary holds as it grows: dictionaries, scale, tree, budget and list of inputs."""
