"""The parts of scripts/bench: `rows` says what to measure, and `measures` how."""
