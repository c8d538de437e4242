"""The series tables of format 3."""

from peoplecli.forecasting.layer import Format3Tables

LevelsAndSeasons = Format3Tables
