"""What hospital IT runs before going live: `retinode check` and `retinode verify`."""
