"""Result against time on evaluation seeds: `rhoplan-train frontier MODEL`."""
