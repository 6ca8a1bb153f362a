"""The Linux backend. `survey` gathers facts, `plan` decides, `launch` acts; see docs/architecture.md."""
