"""Changes to what an agent is paid, and to when its episodes end. Only `world` needs JAX."""
