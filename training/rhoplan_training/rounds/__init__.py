"""From episodes to a bundle. A build is the first round, and `improve` a later one."""
