"""Events as the engine sees them: the schema, blocks, groups and tallies."""
