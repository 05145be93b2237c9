"""The state of release 0.1.0 names these two providers by this module."""

from talos_stack.roster.resources import IntentProvider as IntentProvider
from talos_stack.roster.resources import RosterProvider as RosterProvider
