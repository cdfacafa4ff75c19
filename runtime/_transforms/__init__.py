"""Derivatives and batching: walks over the ops between some Vars, by each op's rules."""
