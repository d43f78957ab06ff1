"""PrimitiveSkill: move things on a table with pick, place and push, by their coordinates."""
