"""Replaying a labelled set through the steps of a round."""
