"""Operations: health, metrics, queue control, key rotation and the canary."""
