"""CLICK (Zaki, Peters, Assent and Seidl): clusters as dense boxes of values."""
