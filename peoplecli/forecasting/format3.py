"""The series tables of format 3."""

from peoplecli.forecasting.layer import LevelsAndSeasons as LevelsAndSeasons
