"""The parts of scripts/bench: `rows` says what to measure, `measures` how, and `table` shows it."""
